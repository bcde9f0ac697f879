import math

import numpy as np
import pytest
import sklearn.metrics
import torch
from torchmetrics.functional.classification import (
    binary_calibration_error,
    multiclass_calibration_error,
)

from lira_pl.metrics import SetQuality, functional, standard_metrics


def sample(seed, images=403):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = 2 * torch.randn(images, 5, generator=generator), torch.arange(images) % 5
    return logits + 4 * torch.eye(5)[labels], labels


def pair(confidence, correct):
    return torch.tensor(confidence, dtype=torch.float64), torch.tensor(correct, dtype=torch.bool)


def measured(batches):
    metrics = standard_metrics()
    for batch in batches:
        metrics.update(*batch)
    return {name: value.item() for name, value in metrics.compute().items()}


@pytest.mark.parametrize("seed", range(4))
def test_agree_with_other_libraries(seed):
    logits, labels = sample(seed)
    p, ours = logits.double().softmax(1), measured([(logits, labels)])
    q, right = p.amax(1).numpy(), (p.argmax(1) == labels).numpy()
    parts = np.array_split(np.argsort(q), 10)
    assert ours["accuracy"] == pytest.approx(sklearn.metrics.accuracy_score(labels, p.argmax(1)))
    assert ours["nll"] == pytest.approx(sklearn.metrics.log_loss(labels, p.numpy()))
    assert ours["brier"] == pytest.approx(sklearn.metrics.brier_score_loss(labels, p.numpy()))
    assert ours["ece"] == pytest.approx(
        multiclass_calibration_error(p, labels, 5, 10).item(), abs=1e-6
    )
    assert ours["aece"] == pytest.approx(
        sum(abs((right - q)[part].sum()) for part in parts) / len(q)
    )
    assert ours["aurc"] == pytest.approx(np.mean([1 - right[q >= level].mean() for level in q]))


@pytest.mark.parametrize("seed", range(4))
def test_batching_and_order_change_no_bit_even_with_ties(seed):
    logits, labels = sample(seed)
    logits = (logits / 3).round() * 3
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    batches = zip(logits[order].split(7 + seed), labels[order].split(7 + seed), strict=True)
    assert measured(batches) == measured([(logits, labels)])


def test_bins_are_closed_on_the_right():
    assert functional.ece(*pair([0.95, 1.0], [1, 0])) == pytest.approx(0.475)
    assert functional.ece(*pair([0.25, 0.3], [1, 0])) == pytest.approx(0.225)
    assert functional.ece(*pair([0.3, 0.35], [1, 0])) == pytest.approx(0.525)


def test_tied_images_share_their_correctness():
    tied = pair([0.5] * 4, [1, 1, 0, 0])
    assert functional.aece(*tied, bins=2) == 0
    assert functional.aurc(*tied) == 0.5


def test_reliable_coverage():
    confidence = [0.95] * 20 + [0.5] * 20
    assert functional.reliable_coverage(*pair(confidence, [1] * 19 + [0] * 21), 0.95) == 0.5
    assert functional.reliable_coverage(*pair(confidence, [1] * 18 + [0] * 22), 0.95) == 0
    assert functional.reliable_coverage(*pair(confidence, [1] * 40), 0.99) == 0
    assert math.isnan(functional.selected_accuracy(*pair(confidence, [1] * 40), 0.99))


def test_float32_logits_do_not_saturate():
    seen = functional.outcomes(torch.tensor([[20.0, 0], [0, 900]]), torch.tensor([0, 0]))
    assert seen.confidence[0] < 1
    assert seen.nll[1] == 900


@pytest.mark.parametrize(("logit", "label"), [(math.nan, 0), (math.inf, 0), (0.0, 2), (0.0, -1)])
def test_bad_input_is_an_error(logit, label):
    with pytest.raises(ValueError, match=r"NaN|Labels"):
        standard_metrics().update(torch.tensor([[logit, 0.0]]), torch.tensor([label]))


def test_nan_confidence_is_an_error():
    with pytest.raises(ValueError, match="NaN"):
        functional.ece(*pair([math.nan], [1]))


def test_many_batches_are_kept_in_order_as_a_few_tensors():
    logits = torch.randn(1000, 3, generator=torch.Generator().manual_seed(0))
    labels, collection = torch.arange(1000) % 3, standard_metrics()
    for batch in zip(logits.split(3), labels.split(3), strict=True):
        collection.update(*batch)
    expected = torch.nn.functional.cross_entropy(logits.double(), labels, reduction="none")
    torch.testing.assert_close(collection["nll"].outcomes.nll, expected)
    assert len(collection["nll"].nll) < 10


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", range(5))
def test_balanced_accuracy_and_confusion_equal_scikit_learns(seed):
    from sklearn.metrics import balanced_accuracy_score, confusion_matrix

    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(200, 6, generator=generator)
    labels = torch.tensor([0, 0, 0, 1, 3, 4])[torch.randint(6, (200,), generator=generator)]
    metrics = standard_metrics()
    for batch in zip(logits.split(33), labels.split(33), strict=True):
        metrics.update(*batch)
    predicted = logits.argmax(1)
    expected = balanced_accuracy_score(labels, predicted)
    assert metrics.compute()["balanced_accuracy"].item() == pytest.approx(expected, abs=1e-12)
    matrix = confusion_matrix(labels, predicted, labels=range(6))
    cells = [[*at, matrix[at]] for at in zip(*matrix.nonzero(), strict=True)]
    assert functional.confusion(labels, predicted).tolist() == cells


@pytest.mark.parametrize("seed", range(2))
def test_the_further_metrics_agree_with_other_libraries(seed):
    logits, labels = sample(seed)
    metrics, p = standard_metrics(5, bins=[15]), logits.double().softmax(1)
    for batch in zip(logits.split(50), labels.split(50), strict=True):
        metrics.update(*batch)
    q, right = p.amax(1), p.argmax(1) == labels
    each_class = [binary_calibration_error(p[:, c], (labels == c).long(), 15) for c in range(5)]
    expected = {
        "failure_auroc": sklearn.metrics.roc_auc_score(right, q),
        "macro_f1": sklearn.metrics.f1_score(labels, p.argmax(1), average="macro"),
        "signed_gap": q.mean() - right.double().mean(),
        "ece15": multiclass_calibration_error(p, labels, 5, 15),
        "classwise_ece15": np.mean(each_class),
    }
    for name, value in expected.items():
        assert metrics.compute()[name].item() == pytest.approx(float(value), abs=1e-6)


def test_set_quality_on_a_worked_example():
    quality = SetQuality(3, 0.9)
    sets = torch.tensor([[1, 1, 0], [0, 0, 0], [1, 1, 1]]).bool()
    quality.update(sets, torch.tensor([0, 0, 1]))
    assert [*map(float, quality.compute().values())] == pytest.approx([2 / 3, 5 / 3, 0.25])

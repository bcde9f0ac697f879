"""Data that could be misread, or not read at all, and the remedy for each."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, filterfalse
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.decoding import SUFFIXES
from lira_pl.images.picture import Picture
from lira_pl.sources.names import DERIVED, class_key, plain_split, words
from lira_pl.sources.walking import Folder

log = logging.getLogger(__name__)

_OTHER_FORMATS = {
    ".dcm .dicom": "DICOM. Convert the files to PNG or TIFF, as DCMTK's `dcmj2pnm --write-png "
    'IN.dcm OUT.png` does, and add --exclude "*.dcm" if they stay there',
    ".nii .nrrd .mha .svs .ndpi .czi .nd2": "a volume or a slide. Save its slices or tiles as PNG "
    "or TIFF files",
    ".mp4 .mov .avi .mkv .webm .m4v .mts .wmv": "a video. Save its frames in a folder of their "
    "own, as `ffmpeg -i clip.mp4 -vf fps=1 cat/clip/%05d.jpg` does. Then --layout "
    '"{label}/{group}" keeps each video in one split',
    ".xml": "XML, as CVAT and Pascal VOC write it. From CVAT, export the format ImageNet, which "
    "has class folders, or COCO. Or list each image's path and label in a CSV file",
    ".7z .rar .zst": "an archive of a kind that is not read. Unpack it, and give the folder",
    ".arrow": "a saved Hugging Face dataset. Write it with `to_parquet`, or from Python give "
    "what `datasets.load_from_disk` returns",
}
_FORMAT_OF = {suffix: text for kinds, text in _OTHER_FORMATS.items() for suffix in kinds.split()}
_DICOM_MARK, _DICOM_MARK_AT = b"DICM", 128
# A word at either end of a name, as in a_mask, aMask, a_mask_2 and mask_a.
_MARK = r"([ _.-]|(?<=[a-z\d])(?=[A-Z]))(?i:{0})([ _.-]?\d+)?\Z|\A(?i:{0})[ _.-]"
# "Mask" stands here for any derived file, as a thumbnail is.
_MASK_STEMS = sorted({word.removesuffix("s") for word in DERIVED})
_MASK = f"(?:ground.truth|{'|'.join(_MASK_STEMS)})s?"
_MASK_WORD = re.compile(f"(?i:{_MASK})(?![a-z])")
_OUTER_WORDS = (re.compile(r"\A[^ _.-]+[ _.-]"), re.compile(r"[ _.-][^ _.-]+\Z"))
_MASK_MARK, _IMAGE_MARK = (re.compile(_MARK.format(word)) for word in (_MASK, "images?|imgs?"))
_COUNTER = re.compile(r"\d+|[a-z]")
# In cat/images beside dog/images, the inner name is surely no class.
_ANY_IMAGES = re.compile(r"(images?|imgs?|photos?|pictures?|data|files|raw|rgb|jpe?g|png|\s)+")


def other_format(files: Sequence[Path]) -> str | None:
    """Names the format of these files, if most of them are in one that is not read."""
    suffixes = (Path(file.name.lower().removesuffix(".gz")).suffix for file in files)
    formats = list(map(_FORMAT_OF.get, suffixes))
    for remedy, count in Counter(formats).most_common(1):
        if remedy and 2 * count >= len(files):
            return f"{files[formats.index(remedy)]} is {remedy}."
    if files and _is_dicom(files[-1]):  # Scanners write them with no suffix.
        return f"{files[-1]} is {_FORMAT_OF['.dcm']}."
    return None


def _is_dicom(file: Path) -> bool:
    if file.suffix.lower() in SUFFIXES or not os.access(file, os.R_OK) or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(_DICOM_MARK_AT + len(_DICOM_MARK))[_DICOM_MARK_AT:] == _DICOM_MARK


def require_known_format(files: Sequence[Path]) -> None:
    if message := other_format(files):
        raise LiraError(message)


def mask_warning(images: Sequence[Path], classes: Collection[str] = ()) -> str | None:
    """A mask is named after its image, as a_mask.png or masks/a.png is, unless that is a class."""
    text = "\n".join(map(str, images)).lower()
    if not any(stem in text and re.search(f"{stem}s?(?![a-z])", text) for stem in _MASK_STEMS):
        return None  # This is much quicker than what follows.
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for image in images:
        by_folder[image.parent].append(image)
    patterns: dict[str, list[Path]] = defaultdict(list)
    for pattern, mask in chain(_marked_files(by_folder), _mask_folders(by_folder, classes)):
        patterns[pattern].append(mask)
    if not patterns:
        return None
    masks_found = list(dict.fromkeys(chain(*patterns.values())))
    flag = " ".join(f'"{pattern}"' for pattern in patterns)
    return (
        f"{len(masks_found)} files look like masks or thumbnails of other images, such as "
        f"{masks_found[0]}. Add --exclude {flag}."
    )


def _marked_files(by_folder: Mapping[Path, list[Path]]) -> Iterator[tuple[str, Path]]:
    stems = cache(lambda folder: _unmarked(image.stem for image in by_folder[folder]))
    for folder, images in by_folder.items():
        for image in images:
            found = _MASK_MARK.search(image.stem)
            if found and _MASK_MARK.sub("", image.stem) in stems(folder):
                mark = re.sub(r"\d+", "*", found[0])
                yield (f"*{mark}" if found.start() else f"{mark}*") + image.suffix, image


def _mask_folders(
    by_folder: Mapping[Path, list[Path]], classes: Collection[str]
) -> Iterator[tuple[str, Path]]:
    """The images lie up to two folders below the one that holds masks/ or cat_masks/."""
    plain = {folder.parent / name for folder in by_folder for name in _unmarked([folder.name])}
    holders, originals = {}, defaultdict[Path, list[Path]](list)
    for folder in by_folder:
        named = [one for one in (folder, folder.parent) if _MASK_WORD.fullmatch(one.name)]
        mark = _MASK_MARK.search(folder.name)
        if mark and folder.parent / _MASK_MARK.sub("", folder.name) in plain:  # Unlike no_mask/.
            named.append(folder)
        if named and named[0].name not in classes:
            holders[folder] = named[0]
        else:
            for above in (folder, *folder.parents[:2]):
                originals[above].append(folder)

    @cache
    def stems(masks: Path) -> set[str]:
        """no_mask/ beside mask/ is its opposite, and does not hold its images."""
        word = _MASK_WORD.findall(masks.name)[0].lower().removesuffix("s")
        folders = (one for one in originals[masks.parent] if word not in one.name.lower())
        return _unmarked(image.stem for one in folders for image in by_folder[one])

    for folder, masks in holders.items():
        files = by_folder[folder]
        if 2 * sum(not stems(masks).isdisjoint(_namesakes(f.stem)) for f in files) >= len(files):
            yield from ((f"*/{masks.name}/*", file) for file in files)


def _namesakes(stem: str) -> set[str]:
    """Its folder says what the file is, so any word may mark it, as in tn_a or a-150x150."""
    return {stem, *(mark.sub("", stem) for mark in (_MASK_MARK, *_OUTER_WORDS))}


def _unmarked(names: Iterable[str]) -> set[str]:
    """What a mask could be named after: a_image goes with a_image_mask, and with a_mask."""
    return {one for name in names for one in (name, _IMAGE_MARK.sub("", name))}


def require_no_masks(images: Sequence[Path], classes: Collection[str] = ()) -> None:
    if warning := mask_warning(images, classes):
        raise LiraError(f"{warning} If they are images to learn from, list them in a manifest.")


def require_no_class_of_masks(classes: Sequence[Folder], above: Sequence[str]) -> None:
    """Where each class numbers its own files, a file in mask/ is named after no one image."""
    images = [image for one in classes for image in one.images]
    require_no_masks(images, [one.name for one in classes])
    others = [one for one in classes if not _MASK_WORD.search(one.name)]
    if len(others) == len(classes):
        return
    stems = [stem for one in others for stem in {image.stem for image in one.images}]
    bare = [one.name for one in classes if _MASK_WORD.fullmatch(one.name)]
    if warning := mask_warning(images, bare if len(set(stems)) < len(stems) else ()):
        layout = "/".join([*above, "{label}"])
        raise LiraError(f'{warning} If they are a class, add --layout "{layout}".')


def require_no_collection(classes: Sequence[Folder]) -> None:
    """Refuse a folder that holds the other folders' images again, as a photo library's years do."""
    namesakes = defaultdict(list)
    for one in classes:
        for image in one.images:
            namesakes[image.name].append((one, image))
    digest = cache(lambda image: Picture.at(image).digest_if_readable() or image)

    def holders(image: Path) -> set[Folder]:
        others = ((one, other) for one, other in namesakes[image.name] if other != image)
        return {one for one, other in others if digest(other) == digest(image)}

    held: Counter[Folder] = Counter()
    for one in classes:
        if one.images and (of_first := holders(one.images[0]) - {one}):
            held.update(of_first & holders(one.images[len(one.images) // 2]))
    if 0 < len(collections := [one for one, count in held.items() if count > 1]) < len(classes):
        flag = " ".join(f'"{one.name}"' for one in collections)
        raise LiraError(
            f"{listed(one.path for one in collections)} repeats the images of other folders, so "
            f"it is no class. Add --exclude {flag}."
        )


def require_one_level_of_classes(classes: Sequence[Folder], above: Sequence[str]) -> None:
    """Refuse site_a/cat beside site_b/cat or site_b/dog. `above` is the layout above them."""
    leaves = [leaf for one in classes for leaf in _leaves(one, ())]
    deep = [(names, folder) for names, folder in leaves if len(names) > 1]
    if 2 * sum(len(folder.own_images) for _, folder in deep) <= sum(len(c.images) for c in classes):
        return
    owners = defaultdict(set)
    for (outer, *inner), _ in deep:
        for name in filterfalse(_ANY_IMAGES.fullmatch, map(class_key, inner)):
            owners[name].add(outer)
    shared = [name for name, outers in owners.items() if len(outers) > 1]
    inner_splits = [name for name in owners if plain_split(name) and "{split}" not in above]
    if not (rivals := shared or inner_splits or _named_like_classes(owners)):
        return
    if not (shared or inner_splits or _is_series(one.name for one in classes)):  # cat/siamese
        log.warning(
            "The classes are %s, and not the folders in them, such as %s. To choose the level, "
            'add --layout "%s" or "%s".',
            *(listed((one.name for one in classes), 3), listed(rivals, 3)),
            *("/".join([*above, level]) for level in ("{label}", "*/{label}")),
        )
        return
    levels = [sorted(set(level)) for level in zip(*(names for names, _ in deep), strict=False)]
    if len({len(names) for names, _ in deep}) > 1 and set(levels[0]) & set(levels[1]):
        levels = levels[:1]  # As with Pets/cat and archive/Pets/cat, where no level is the classes.
    places = dict.fromkeys(folder.path.parent for _, folder in deep)
    raise LiraError(
        f"It is unclear which folders in {classes[0].path.parent} are the classes, since they "
        f"hold folders such as {listed(rivals, 3)}. Add the layout that you mean:\n"
        + "".join(_layouts(levels, above))
        + "Call a level {group} to keep each of its folders in one split. If just one folder "
        f"holds the classes, give that: {listed(places, 4)}."
    )


def _named_like_classes(owners: Mapping[str, set[str]]) -> list[str]:
    """The inner folders, if most have words of their own: not day1, patient_a or cat/cats."""
    names = [
        name
        for name, outers in owners.items()
        if not re.search(r"\d", name)
        and not any(class_key(one) in name for one in outers if one[1:])
    ]
    return names if 2 * len(names) > len(owners) and not _is_series(names) else []


def _is_series(names: Iterable[str]) -> bool:
    """Whether only a number or a letter tells the names apart, as with site_a and site_b."""
    told_by = {tuple(w for w in words(name) if not _COUNTER.fullmatch(w)) for name in names}
    return len(told_by) == 1


def _leaves(folder: Folder, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Folder]]:
    """Each folder that has images of its own, with the names that lead to it."""
    names = (*above, folder.name)
    if folder.own_images:
        yield names, folder
    for inner in folder.folders:
        yield from _leaves(inner, names)


def _layouts(levels: Sequence[Sequence[str]], above: Sequence[str]) -> Iterator[str]:
    """A line for each level that could be the classes."""
    parts = [f"{{folder{at}}}" if len(names) > 1 else "*" for at, names in enumerate(levels, 1)]
    splits = [at for at, names in enumerate(levels) if all(map(plain_split, names))][:1]
    for at in splits if "{split}" not in above else ():
        parts[at] = "{split}"
    for at, names in enumerate(levels):
        if len(names) > 1 and at not in splits:
            layout = [*parts[:at], "{label}", *parts[at + 1 : max([at, *splits]) + 1]]
            yield f'  --layout "{"/".join([*above, *layout])}" for the classes {listed(names, 4)}\n'

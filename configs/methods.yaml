# class:           the adapter.
# settings:        what differs from the class's defaults. `lira calibrate` does not search these.
# constants:       the entry of a constants file that supplies the remaining settings.
# builds_on:       a method whose constants it takes as well.
# with_unlabelled: the method that takes its place when there are unlabelled images.
zero-shot: {class: lira_pl.adapters.zero_shot.ZeroShot}
lira: {class: lira_pl.adapters.lira.fusion.Lira, constants: lira}
lira-literal:
  class: lira_pl.adapters.lira.fusion.Lira
  settings: {clip_exponent: 0, llr_exponent: 0, few_class_floor: false}
  constants: lira-literal
lira-f: {class: lira_pl.adapters.lira.fine_tuned.LiraF, constants: lira}
lira-plus:
  class: lira_pl.adapters.lira_plus.model.LiraPlus
  constants: lira-plus
  with_unlabelled: lira-plus-pile
lira-plus-pile:
  class: lira_pl.adapters.lira_plus.pile.model.LiraPlusPile
  constants: lira-plus-pile
  builds_on: lira-plus

lp: {class: lira_pl.adapters.baselines.linear_probe.LinearProbe}
zs-lp: {class: lira_pl.adapters.baselines.linear_head.LinearHead}
clap: {class: lira_pl.adapters.baselines.clap.Clap}
taskres: {class: lira_pl.adapters.baselines.taskres.TaskRes}
crossmodal: {class: lira_pl.adapters.baselines.crossmodal.CrossModal}
lp++: {class: lira_pl.adapters.baselines.lp_plus_plus.LpPlusPlus}
bayes-adapter: {class: lira_pl.adapters.baselines.bayes_adapter.BayesAdapter}
clip-adapter: {class: lira_pl.adapters.baselines.clip_adapter.ClipAdapter}

coop: {class: lira_pl.adapters.baselines.coop.Coop}
clip-lora: {class: lira_pl.adapters.baselines.clip_lora.ClipLora}

tip: {class: lira_pl.adapters.baselines.tip.Tip}
tip-f: {class: lira_pl.adapters.baselines.tip_f.TipF}
tip-x: {class: lira_pl.adapters.baselines.tip_x.TipX, constants: tip-x}
ape: {class: lira_pl.adapters.baselines.ape.Ape, constants: ape}
ape-unpruned: {class: lira_pl.adapters.baselines.ape.Ape, settings: {keep: 1}, constants: ape-unpruned}
gda: {class: lira_pl.adapters.baselines.gda.Gda, constants: gda}
timo: {class: lira_pl.adapters.baselines.timo.Timo, constants: timo}
transclip: {class: lira_pl.adapters.baselines.transclip.TransClip}
proker: {class: lira_pl.adapters.baselines.proker.Proker}
t-fcp: {class: lira_pl.adapters.baselines.t_fcp.TFcp}
conf-ot: {class: lira_pl.adapters.baselines.conf_ot.ConfOt}

tip++: {class: lira_pl.adapters.baselines.tip.Tip, settings: {features: adapted}}
tip-x++: {class: lira_pl.adapters.baselines.tip_x.TipX, settings: {features: adapted}, constants: tip-x}
ape++: {class: lira_pl.adapters.baselines.ape.Ape, settings: {features: adapted}, constants: ape}
ape-unpruned++:
  class: lira_pl.adapters.baselines.ape.Ape
  settings: {keep: 1, features: adapted}
  constants: ape-unpruned

# class:     the adapter.
# settings:  what differs from the class's defaults. `lira calibrate` does not search these.
# constants: the entry of a constants file that supplies the remaining settings.
zero-shot: {class: lira_pl.adapters.zero_shot.ZeroShot}
lira: {class: lira_pl.adapters.lira.Lira, constants: lira}
lira-literal:
  class: lira_pl.adapters.lira.Lira
  settings: {clip_exponent: 0, llr_exponent: 0, few_class_floor: false}
  constants: lira-literal
lira-f: {class: lira_pl.adapters.lira_f.LiraF, constants: lira}
lira-plus: {class: lira_pl.adapters.lira_plus.LiraPlus, constants: lira-plus}

lp: {class: lira_pl.adapters.linear_probe.LinearProbe}
zs-lp: {class: lira_pl.adapters.linear_head.LinearHead}
clap: {class: lira_pl.adapters.clap.Clap}
taskres: {class: lira_pl.adapters.taskres.TaskRes}
crossmodal: {class: lira_pl.adapters.crossmodal.CrossModal}
lp++: {class: lira_pl.adapters.lp_plus_plus.LpPlusPlus}
bayes-adapter: {class: lira_pl.adapters.bayes_adapter.BayesAdapter}

tip: {class: lira_pl.adapters.tip.Tip}
tip-f: {class: lira_pl.adapters.tip_f.TipF}
tip-x: {class: lira_pl.adapters.tip_x.TipX, constants: tip-x}
ape: {class: lira_pl.adapters.ape.Ape, constants: ape}
ape-unpruned: {class: lira_pl.adapters.ape.Ape, settings: {keep: 1}, constants: ape-unpruned}
gda: {class: lira_pl.adapters.gda.Gda, constants: gda}
proker: {class: lira_pl.adapters.proker.Proker}

tip++: {class: lira_pl.adapters.tip.Tip, settings: {features: adapted}}
tip-x++: {class: lira_pl.adapters.tip_x.TipX, settings: {features: adapted}, constants: tip-x}
ape++: {class: lira_pl.adapters.ape.Ape, settings: {features: adapted}, constants: ape}
ape-unpruned++:
  class: lira_pl.adapters.ape.Ape
  settings: {keep: 1, features: adapted}
  constants: ape-unpruned

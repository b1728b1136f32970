description: From a model on hard labels, through FCT, IT, IEE and IESE, to TOD.
recipe: tod-base
# The grid search is the paper's; all points share its teacher and students.
set: {distill.search: grid}
points:
  - {name: Teacher, as_teacher: true}
  - {name: FCT, set: {distill.strategy: fct, temporal: null}}
  - {name: IT, set: {distill.strategy: it, temporal: null}}
  - {name: IEE, set: {distill.strategy: iee, temporal: null}}
  - {name: IESE, set: {temporal: null}}
  - {name: TOD}

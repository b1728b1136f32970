train: [hard-01, hard-02, hard-03, hard-04, hard-05, hard-06]
validation: [hard-07]
test: [hard-08, hard-09, hard-10]

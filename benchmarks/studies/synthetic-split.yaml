train: [synthetic-01, synthetic-02]
validation: [synthetic-03]
test: [synthetic-04, synthetic-05]

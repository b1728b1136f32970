train: [VID68]
validation: [VID70]
test: [VID74]

description: A ResNet-18 at 128 px that learns from a model given as --teacher, to predict many times faster.
extends: quick
image_size: 128

"""The version of each method, which is part of the key of every stage that uses it.

Raise one when the same settings and inputs would give another result: a mended loss, say, or a changed default. A new
setting needs none, if its default does what was done before it.
"""

METHOD_VERSIONS = {
    "frame": 2,
    "terl": 2,
    "features": 1,
    "given-features": 1,
    "head": 1,
    "out-of-fold": 1,
    "soft-labels": 1,
    "temporal": 2,
    "search": 2,
    "predictions": 2,
}

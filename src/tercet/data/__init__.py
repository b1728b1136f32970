"""Label formats, splits, checks and the decoded-frame cache."""

"""Average precision, protocols, intervals and comparisons."""

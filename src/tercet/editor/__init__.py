"""`review`: correcting a model's drafts in the browser, into a dataset."""

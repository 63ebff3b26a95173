"""The `%%convo` magic, which `%load_ext convo` gives. Nothing here is for import."""

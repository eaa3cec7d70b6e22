"""The ops that read constant weights which are stored in another form than their readers see."""

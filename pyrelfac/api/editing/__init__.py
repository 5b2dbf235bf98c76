"""`Model.add_terms` and `Model.drop_terms`."""

"""A file for each repair. `choice.py` says which one a fault gets, and `repairer.py` carries it out."""

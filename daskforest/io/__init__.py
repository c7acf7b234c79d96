"""Users' files, in and out. Errors here name the command-line option that settles them."""

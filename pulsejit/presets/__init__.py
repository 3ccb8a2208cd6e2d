"""What a file's graph cannot show, from a table of published files and from the metadata that exporters write.

All of it is ordinary options, which a user could give by hand. The compiler knows no model.
"""

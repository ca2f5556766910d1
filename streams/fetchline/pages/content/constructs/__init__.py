"""The rules for each construct of a page, such as a table or a formula, which all formats share."""

"""The record types of the topics, and the parsing of their values.

The docstrings of the public record types are also the descriptions in the published JSON Schemas.
"""

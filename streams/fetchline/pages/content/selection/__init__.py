"""The rules that choose a page's main content, and that find its closed panels."""

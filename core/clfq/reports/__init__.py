"""Reports: self-contained HTML pages, with no scripts and no outside requests."""

"""What is kept on disk: the history, the journal, clips and reviews. See docs/history.md."""

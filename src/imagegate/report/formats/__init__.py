"""The three files of a report: HTML, JUnit XML and Markdown."""

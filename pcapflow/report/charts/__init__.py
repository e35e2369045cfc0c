"""The pictures of the HTML page. Only this package imports matplotlib, which takes most of a second."""

"""The web page. The server draws all of it, and two small scripts keep it fresh and send its forms."""

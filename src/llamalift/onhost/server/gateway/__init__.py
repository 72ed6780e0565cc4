"""The nginx that lets a team reach the server."""

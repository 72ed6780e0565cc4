"""Files over HTTP: checked downloads that resume, and uploads to signed addresses."""

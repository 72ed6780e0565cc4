"""RunPod, through its REST API v2."""

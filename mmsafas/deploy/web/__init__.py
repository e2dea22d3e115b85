"""The HTTP service and the demo page. Both require the extra ``serve``."""

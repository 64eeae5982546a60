"""The metadata client: the only user of requests, urllib3 and tenacity."""

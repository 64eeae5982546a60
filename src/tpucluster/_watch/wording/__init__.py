"""All that the watch says: of failures, in remarks, and in the picture of where everyone is."""

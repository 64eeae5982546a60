"""What is recorded of a failure, and the report. A healthy bring-up loads none of this."""

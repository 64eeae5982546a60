"""The one record of a failure, and all that follows from it. A healthy bring-up loads none of this.

``failure`` has the record, which the bring-up, the watch and the supervisor all make. ``account``
puts several in order, and ``policy`` says when the job ends and with which status. ``wording`` and
``report`` are for people and for launchers.
"""

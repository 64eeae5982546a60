"""DNS, sockets that a fork does not inherit, local names, the wire format and the socket loop."""

"""Finding where the hosts' compiled programs differ.

A *program* here is a compiled JAX computation that spans every host. Each process counts its
``launches``. When asked, it makes a ``ledger`` of them, and the coordinator looks for the first
``difference`` between a few ledgers.
"""

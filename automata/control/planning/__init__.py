"""Planning in known MDPs and POMDPs."""

"""Where rows live, and the steps that algorithms sweep over them."""

"""Works out what holds of a kernel before it runs, and adds the values that carry the rest at run time."""

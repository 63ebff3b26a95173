"""What a release offers to programs, and what of that a later version has lost.

A surface maps each owner (a module, a class, a command or a route) to its members, and each member to its shape:

    ""                      a name, or an attribute that can be assigned
    " read-only"            a property with no setter
    "(a, /, b=, *, c=)"     the parameters of something that is called; `=` marks a default
    "(a) async"             the same, for a coroutine function
"""

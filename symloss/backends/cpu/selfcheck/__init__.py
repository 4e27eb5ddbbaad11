"""The checks that each kind of module passes before `compile.load` uses or caches it.

A process that finds its code in the cache never imports them.
"""

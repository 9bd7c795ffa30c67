"""The steps by which an index takes rows in, corrects them and removes them.

``update`` leads a call of ``index`` through the other files, in this order:

1. ``incoming`` describes the rows that are offered, and ``held`` reads those of the index that may
   concern them. Both are counted from 0 in their own arrays.
2. ``recognising`` finds the incoming rows that are held already, and which source they are from.
3. ``matching`` and ``positions`` plan which rows enter, and which held row each replaces: its
   *target*. ``following`` adds the rows whose files have moved or gone.
4. ``staging`` encodes those into segments that searches don't see yet.
5. ``entering`` gives them what they inherit, their ids and their groups.
6. ``committing`` publishes all of it at once, and erases the traces of what left.
"""

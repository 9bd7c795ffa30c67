"""The steps by which an index takes rows in, corrects them and removes them.

``raw_source`` and ``update`` lead an append through the other files, in this order:

1. ``new_rows`` describes the *incoming* rows, and ``existing_rows`` reads the *held* ones: those
   rows of the index that may concern them. Both are counted from 0 in their own arrays.
2. ``recognising`` finds the incoming rows that are held already, and which source they are from.
   ``moves`` tells it where the held rows' files have gone.
3. ``matching`` and ``positions`` plan which rows enter, and which held row each replaces: its
   *target*. ``following`` adds the rows whose files have moved or gone.
4. ``staging`` encodes those into segments that searches don't see yet. ``raw_rows`` extracts
   them first, or takes over the vectors of a held row with the same content.
5. ``correcting`` and ``regrouping`` give them what they inherit, and their groups.
6. ``committing`` publishes all of it at once, and ``withdrawing`` erases the traces of what left.
"""

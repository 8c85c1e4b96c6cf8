"""How spaces are encoded. A checkpoint notes the version that its networks were begun with, and
they keep it through resumes, warm starts and exports.

1. Channels come last, only a Dict has a mask, and an image inside a Dict is flattened.
2. Bytes of three axes are divided by 255 whatever their bounds, observations are rounded to
   float32 before the filter, a huge bound is a bound, normalising wrappers stay in place, and
   SAC's critic has only `fcnet_hiddens`.
"""

FIRST, SECOND, NEWEST = 1, 2, 3

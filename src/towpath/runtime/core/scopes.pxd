# Compiled so that Ctrl-C cannot cut a change of scope short. It has nothing to declare.

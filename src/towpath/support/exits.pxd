# Compiled so that Ctrl-C cannot come before `__exit__` starts. It has nothing to declare.

<?xml version="1.0"?>
<!-- A target description with no registers of its own, so that gdb uses only those of every x86-64. -->
<target>
  <architecture>i386:x86-64</architecture>
</target>

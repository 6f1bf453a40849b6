// For rows of any length.

alias Unit = u32;

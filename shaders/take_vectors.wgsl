// For rows that are whole vectors.

alias Unit = vec4<u32>;

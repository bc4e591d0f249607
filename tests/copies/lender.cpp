// usage: lender PLUGIN
// A program that lends its communicators to a plugin, and closes the plugin before them.

extern "C" bool lend(const char* path);

int main(int argc, char** argv) { return argc == 2 && lend(argv[1]) ? 0 : 1; }

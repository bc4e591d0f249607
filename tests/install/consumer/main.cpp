bool report_sum();

int main() { return report_sum() ? 0 : 1; }

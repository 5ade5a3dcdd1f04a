/** Most of its memory is the heap that -Xmx reserves. */
public class Table {
    public static void main(String[] arguments) {
        long[][] rows = new long[40][];
        for (int i = 0; i < rows.length; i++) {
            rows[i] = new long[100_000];
            java.util.Arrays.fill(rows[i], i + 1);
        }
        System.out.println(rows[39][0]);
    }
}

/** Makes an array of as many MiB as its argument says. */
public class Hungry {
    public static void main(String[] arguments) {
        System.out.println(new byte[Integer.parseInt(arguments[0]) << 20].length);
    }
}

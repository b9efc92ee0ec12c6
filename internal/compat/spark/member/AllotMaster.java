import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.DeployMessages$ApplicationRemoved;
import org.apache.spark.deploy.DeployMessages$ExecutorAdded;
import org.apache.spark.deploy.DeployMessages$ExecutorUpdated;
import org.apache.spark.deploy.DeployMessages$LaunchExecutor;
import org.apache.spark.deploy.DeployMessages$RegisterApplication;
import org.apache.spark.deploy.DeployMessages$WorkerRemoved;
import org.apache.spark.deploy.master.ApplicationInfo;
import org.apache.spark.deploy.master.ExecutorDesc;
import org.apache.spark.deploy.master.ExecutorResourceDescription;
import org.apache.spark.deploy.master.Master;
import org.apache.spark.deploy.master.MasterArguments;
import org.apache.spark.deploy.master.WorkerInfo;
import org.apache.spark.deploy.master.WorkerResourceInfo;
import org.apache.spark.resource.ExecutorResourceRequest;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.rpc.RpcTimeout;
import scala.Function1;
import scala.Option;
import scala.PartialFunction;
import scala.runtime.AbstractPartialFunction;

/**
 * Spark's standalone master, for workers that come and go with their one executor.
 *
 * It reads orders on stdin, one to a line; remote.go describes them. They run on the master's own
 * thread, between its messages. Janino compiles this file, so it keeps to the Java of Janino.
 */
public class AllotMaster extends Master {
    /** The resource whose one address is the rank of a worker's member. */
    private static final String RANK = "allot-rank";

    AllotMaster(RpcEnv env, int webPort, SecurityManager security, SparkConf conf) {
        super(env, env.address(), webPort, security, conf);
    }

    /** Takes the arguments of Spark's master. */
    public static void main(String[] words) throws Exception {
        SparkConf conf = new SparkConf();
        MasterArguments args = new MasterArguments(words, conf);
        SecurityManager security =
            new SecurityManager(conf, Option.empty(), SecurityManager.$lessinit$greater$default$3());
        RpcEnv env = RpcEnv.create("sparkMaster", args.host(), args.port(), conf, security, false);
        AllotMaster master = new AllotMaster(env, args.webUiPort(), security, conf);
        RpcEndpointRef inbox = env.setupEndpoint("Master", master);

        PrintStream answers = new PrintStream(new FileOutputStream("/dev/fd/3"), true, "UTF-8");
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        ObjectMapper json = new ObjectMapper();
        for (String order = orders.readLine(); order != null; order = orders.readLine()) {
            FutureTask task = master.taskFor(order.split(" ", 3));
            inbox.send(task);
            answers.println(json.writeValueAsString(task.get()));
        }
        System.exit(0);
    }

    public PartialFunction receive() {
        return new Receiver(super.receive(), conf());
    }

    private FutureTask taskFor(final String[] order) {
        return new FutureTask(new Callable() {
            public Object call() {
                return AllotMaster.this.obey(order);
            }
        });
    }

    Object obey(String[] order) {
        if (order[0].equals("report")) {
            return report();
        }
        Option found = idToApp().get(order[1]);
        if (found.isEmpty()) {
            return null; // the application has ended since the last report
        }
        ApplicationInfo app = (ApplicationInfo) found.get();
        if (order[0].equals("launch")) {
            String[] words = order[2].split(" ");
            launch(app, Integer.parseInt(words[0]), words[1]);
        } else {
            app.driver().send(new DeployMessages$ApplicationRemoved(order[2]));
        }
        return null;
    }

    private Map report() {
        List profiles = new ArrayList();
        for (Object each : items(apps())) {
            ApplicationInfo app = (ApplicationInfo) each;
            for (Object id : items(app.getRequestedRPIds())) {
                profiles.add(describe(app, ((Integer) id).intValue()));
            }
        }
        List members = new ArrayList();
        for (Object each : items(workers())) {
            WorkerInfo worker = (WorkerInfo) each;
            Option rank = worker.resources().get(RANK);
            if (worker.isAlive() && rank.isDefined()) {
                Map fields = new HashMap();
                fields.put("id", worker.id());
                fields.put("rank", Integer.valueOf((String) items(((WorkerResourceInfo) rank.get()).addresses()).get(0)));
                fields.put("busy", Boolean.valueOf(!items(worker.executors()).isEmpty()));
                members.add(fields);
            }
        }
        Map report = new HashMap();
        report.put("profiles", profiles);
        report.put("workers", members);
        return report;
    }

    private static Map describe(ApplicationInfo app, int profile) {
        Map amounts = new HashMap();
        for (Object pair : items(app.getResourceProfileById(profile).executorResources())) {
            ExecutorResourceRequest request = (ExecutorResourceRequest) ((scala.Tuple2) pair)._2();
            amounts.put(request.resourceName(), Long.valueOf(request.amount()));
        }
        ExecutorResourceDescription size = app.getResourceDescriptionForRpId(profile);
        amounts.put("cores", Integer.valueOf(coresOf(size)));
        amounts.put("memory", Integer.valueOf(size.memoryMbPerExecutor()));

        Map fields = new HashMap();
        fields.put("app", app.id());
        fields.put("id", Integer.valueOf(profile));
        fields.put("amounts", amounts);
        fields.put("target", Integer.valueOf(app.getTargetExecutorNumForRPId(profile)));
        fields.put("executors", Integer.valueOf(items(app.getOrUpdateExecutorsForRPId(profile)).size()));
        fields.put("cores_left", Integer.valueOf(app.coresLeft()));
        return fields;
    }

    private void launch(ApplicationInfo app, int profile, String workerId) {
        for (Object each : items(workers())) {
            WorkerInfo worker = (WorkerInfo) each;
            if (!worker.isAlive() || !worker.id().equals(workerId)) {
                continue;
            }
            ExecutorResourceDescription size = app.getResourceDescriptionForRpId(profile);
            ExecutorDesc executor = app.addExecutor(worker, coresOf(size), size.memoryMbPerExecutor(),
                worker.acquireResources(size.customResourcesPerExecutor()), profile, Option.empty());
            worker.addExecutor(executor);
            worker.endpoint().send(new DeployMessages$LaunchExecutor(rpcEnv().address().toSparkURL(), app.id(),
                executor.id(), profile, app.desc(), executor.cores(), executor.memory(), executor.resources()));
            app.driver().send(new DeployMessages$ExecutorAdded(
                executor.id(), workerId, worker.hostPort(), executor.cores(), executor.memory()));
        }
    }

    private static int coresOf(ExecutorResourceDescription size) {
        return size.coresPerExecutor().isEmpty() ? 1 : ((Integer) size.coresPerExecutor().get()).intValue();
    }

    /** Lists a collection of Scala 2.12 or 2.13. */
    private static List items(Object collection) {
        List items = new ArrayList();
        for (scala.collection.Iterator i = ((scala.collection.Iterable) collection).iterator(); i.hasNext();) {
            items.add(i.next());
        }
        return items;
    }

    /** Runs the orders, and passes all other messages on to Spark. */
    static class Receiver extends AbstractPartialFunction {
        private final PartialFunction spark;
        private final SparkConf conf;

        Receiver(PartialFunction spark, SparkConf conf) {
            this.spark = spark;
            this.conf = conf;
        }

        public boolean isDefinedAt(Object message) {
            return message instanceof FutureTask || spark.isDefinedAt(message);
        }

        public Object applyOrElse(Object message, Function1 otherwise) {
            if (message instanceof FutureTask) {
                ((FutureTask) message).run();
                return scala.runtime.BoxedUnit.UNIT;
            }
            if (message instanceof DeployMessages$RegisterApplication) {
                DeployMessages$RegisterApplication app = (DeployMessages$RegisterApplication) message;
                message = new DeployMessages$RegisterApplication(app.appDescription(), new Driver(app.driver(), conf));
            }
            return spark.applyOrElse(message, otherwise);
        }
    }

    /**
     * The way to the driver, which corrects the news of a member that has gone.
     *
     * Spark takes a worker for its whole host, and would drop the shuffle output of every executor
     * there. It would also count an eviction among the failures of the tasks that were running.
     */
    static class Driver extends RpcEndpointRef {
        private static final Option TERMINATED = Option.apply(Integer.valueOf(128 + 15));
        /** The exit code of an executor that lost touch, which the driver blames on no task. */
        private static final Option BLAMELESS = Option.apply(Integer.valueOf(56));

        private final RpcEndpointRef driver;

        Driver(RpcEndpointRef driver, SparkConf conf) {
            super(conf);
            this.driver = driver;
        }

        public void send(Object message) {
            if (message instanceof DeployMessages$WorkerRemoved) {
                return;
            }
            if (message instanceof DeployMessages$ExecutorUpdated) {
                DeployMessages$ExecutorUpdated news = (DeployMessages$ExecutorUpdated) message;
                if (news.workerHost().isDefined() || TERMINATED.equals(news.exitStatus())
                    || news.message().contains("Worker shutting down")) {
                    message = new DeployMessages$ExecutorUpdated(news.id(), news.state(), news.message(), BLAMELESS, Option.empty());
                }
            }
            driver.send(message);
        }

        public RpcAddress address() {
            return driver.address();
        }

        public String name() {
            return driver.name();
        }

        public scala.concurrent.Future ask(Object message, RpcTimeout timeout, scala.reflect.ClassTag type) {
            return driver.ask(message, timeout, type);
        }
    }
}

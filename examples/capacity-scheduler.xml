<?xml version="1.0"?>
<!-- Two queues, as YARN's capacity scheduler has them. -->
<configuration>
  <property>
    <name>yarn.scheduler.capacity.resource-calculator</name>
    <value>org.apache.hadoop.yarn.util.resource.DominantResourceCalculator</value>
  </property>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>etl,research</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.maximum-capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.research.capacity</name><value>75</value></property>
  <property><name>yarn.scheduler.capacity.root.research.user-limit-factor</name><value>-1</value></property>
</configuration>

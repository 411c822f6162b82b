<!-- An SO-101 of boxes, with a cube and a bin. The joints' places and ranges, the links' masses and the
     servos' torque are those that TheRobotStudio publishes in SO-ARM100. With every joint at zero, the
     upper arm is upright and the rest points along x. -->
<mujoco model="so101">
  <option timestep="0.004166666666666667" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <visual>
    <headlight ambient=".45 .45 .45" diffuse=".2 .2 .2" specular="0 0 0"/>
    <map znear=".005"/>
  </visual>
  <statistic extent="1"/>
  <default>
    <geom type="box" solref=".01 1"/>
    <position kp="18" forcerange="-2.94 2.94"/>
    <default class="arm">
      <joint axis="0 1 0" damping=".6" frictionloss=".052" armature=".028"/>
      <geom rgba=".9 .9 .88 1" contype="0" conaffinity="0"/>
      <default class="finger">
        <geom rgba=".15 .15 .17 1" contype="2" conaffinity="1" condim="4" friction="1 .005 .0001" mass=".012"/>
      </default>
    </default>
    <default class="bin">
      <geom rgba=".15 .35 .8 1"/>
    </default>
  </default>
  <worldbody>
    <light directional="true" dir="-.3 .2 -1" diffuse=".45 .45 .45" specular="0 0 0" castshadow="false"/>
    <geom name="table" type="plane" size=".9 .9 1" rgba=".72 .62 .48 1" friction=".6 .005 .0001"/>
    <camera name="front" pos=".47 .04 .25" xyaxes="0 1 0 -.68 0 .73" fovy="48"/>
    <body name="bin" pos=".19 .125 0" childclass="bin">
      <geom size=".04 .04 .001" pos="0 0 .001"/>
      <geom size=".042 .002 .015" pos="0 .04 .015"/>
      <geom size=".042 .002 .015" pos="0 -.04 .015"/>
      <geom size=".002 .042 .015" pos=".04 0 .015"/>
      <geom size=".002 .042 .015" pos="-.04 0 .015"/>
    </body>
    <body name="base" childclass="arm">
      <geom size=".04 .045 .031" pos=".015 0 .031"/>
      <body name="shoulder" pos=".0388 0 .0624">
        <joint name="shoulder_pan" axis="0 0 -1" range="-110 110"/>
        <geom size=".025 .025 .033" pos=".02 0 .033" mass=".1"/>
        <body name="upper_arm" pos=".0304 0 .0542">
          <joint name="shoulder_lift" range="-100 100"/>
          <geom fromto="0 0 0 .028 0 .1126" size=".02 .013" mass=".103"/>
          <body name="forearm" pos=".028 0 .1126">
            <joint name="elbow_flex" range="-97 97"/>
            <geom size=".0675 .02 .013" pos=".0675 0 .003" mass=".104"/>
            <body name="wrist" pos=".1349 0 .0052">
              <joint name="wrist_flex" range="-95 95"/>
              <geom size=".03 .018 .013" pos=".03 0 0" mass=".079"/>
              <body name="hand" pos=".0611 0 0">
                <joint name="wrist_roll" axis="1 0 0" range="-160 160"/>
                <geom size=".018 .016 .024" pos=".018 0 .004" mass=".075"/>
                <geom class="finger" size=".031 .008 .004" pos=".067 0 -.0119"/>
                <camera name="wrist" pos=".02 -.05 .012" xyaxes="0 0 1 -.42 .91 0" fovy="75"/>
                <body name="jaw" pos=".0234 0 .0202">
                  <joint name="gripper" axis="0 -1 0" range="-10 100"/>
                  <geom class="finger" size=".034 .008 .004" pos=".041 0 -.011"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="cube" pos=".22 -.03 .0125">
      <freejoint name="cube"/>
      <geom size=".0125 .0125 .0125" mass=".015" rgba=".85 .1 .1 1" friction=".6 .005 .0001"/>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <!-- LeRobot halves the gripper's torque. -->
    <position joint="gripper" forcerange="-1.47 1.47"/>
  </actuator>
</mujoco>
